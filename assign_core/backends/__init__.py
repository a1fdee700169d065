"""Backends walk over levels, anchors and labels; the rules make the decisions."""
