"""CSV and TSV tables, as spreadsheets and instruments save them. What is ambiguous is refused."""
