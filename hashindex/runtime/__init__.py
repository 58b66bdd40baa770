"""What work runs on: threads, memory, progress reports and workers."""
