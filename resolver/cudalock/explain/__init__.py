"""Why a request cannot work, and what would."""
