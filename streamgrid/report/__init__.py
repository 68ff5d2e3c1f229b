"""What a command leaves in its folder and shows in the terminal."""
