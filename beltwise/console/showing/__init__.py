"""Figures as charts, tables and reports."""
