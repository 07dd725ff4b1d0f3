"""What each command of the command line does. Each module imports only what its commands need."""
