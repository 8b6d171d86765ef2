"""The screen of `replay -i`. It draws what a `Navigator` says, and passes keys on to it."""
