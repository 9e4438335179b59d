"""Teaching a pretrained stack a task, or a small stack to imitate it."""
