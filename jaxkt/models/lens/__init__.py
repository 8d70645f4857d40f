"""Dynamic LENS (Christie, Cook and Rafferty 2024), and static LENS as its case without a forecast."""
