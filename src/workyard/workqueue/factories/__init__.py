"""What stands behind work_queue_factory and the *_submit_workers commands."""
