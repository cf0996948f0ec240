"""ViZDoom: scenarios, engine processes and the Gymnasium environment."""
