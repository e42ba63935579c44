"""The neutral ops that rules are written in, whatever the dialect: a file per family."""
