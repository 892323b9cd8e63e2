"""The forecaster protocol, `play`, and the forecasters."""
