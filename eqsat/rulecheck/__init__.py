"""Whether a rule is sound, and whether two programs agree: by testing and by proof."""
