"""Rules, and the e-graph that they saturate. The only code that imports egglog."""
