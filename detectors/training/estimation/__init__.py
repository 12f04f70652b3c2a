"""The estimators that training chooses among and combines."""
