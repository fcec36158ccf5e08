"""Speed and memory, beside the official CTR-GCN. See docs/performance.md."""
