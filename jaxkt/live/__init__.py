"""Students who are followed answer by answer, alone or as a cohort."""
