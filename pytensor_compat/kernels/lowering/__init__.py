"""From a frozen graph to the steps of its driver, and the code for each step."""
