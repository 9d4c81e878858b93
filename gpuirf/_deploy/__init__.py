"""What a fitted model needs in use: its file, exports, drift checks and adaptation."""
