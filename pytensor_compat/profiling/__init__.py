"""Where the time of a call goes. A profile has its own driver, which reads a clock."""
