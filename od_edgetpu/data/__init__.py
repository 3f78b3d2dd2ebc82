"""Images, boxes and class names from the files that users have."""
