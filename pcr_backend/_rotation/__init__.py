"""Rotations of the leading components towards simple structure."""
