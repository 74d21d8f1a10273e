"""Identities, plans and every decision about them. No I/O."""
