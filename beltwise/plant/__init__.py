"""Lines as processes: one, or several under a supervisor."""
