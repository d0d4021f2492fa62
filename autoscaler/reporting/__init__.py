"""What people and programs are told: tables, the page, logs, events, the status ConfigMap and metrics."""
