"""Choose the commits to try, and weigh what they show."""
