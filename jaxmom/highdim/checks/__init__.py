"""Statistics that show whether a method suits the data. Those who call them set the thresholds."""
