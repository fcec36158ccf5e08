"""What a study asks for, and what is left to do. No torch and no Ray."""
