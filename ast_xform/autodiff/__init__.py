"""Derivatives of the typed core form."""
