"""File names that differ only in Unicode normalization."""

NFC_NAME = "caf\u00e9"
NFD_NAME = "cafe\u0301"
