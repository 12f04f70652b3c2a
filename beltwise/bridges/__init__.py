"""Small processes that carry a line's input and output over other protocols."""
