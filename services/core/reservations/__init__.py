"""Reservations: admins' commands, standing ones, and finding their hosts."""
