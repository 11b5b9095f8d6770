"""What the machine has, and how much of it the worker was given. Each reader takes the root of the file system."""
