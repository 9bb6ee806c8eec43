"""The client. The build makes a blocking copy of these files by the rules in hatch_build.py."""
