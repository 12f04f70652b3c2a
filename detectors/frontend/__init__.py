"""From raw channels to features. Each step has one file, and a line in `settings.py`."""
