"""The forecaster of numeric series."""
