"""The status of Reservations."""
