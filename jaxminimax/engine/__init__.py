"""The protocol of learners, late outcomes, stepping by hand, and `play`."""
