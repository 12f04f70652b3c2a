"""What a model and a policy cost on labelled items: from a table, a file of scores or a line's journal."""
