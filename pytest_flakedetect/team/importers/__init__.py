"""Read the reports that CI systems write: JUnit XML in its dialects, and `go test -json`.

`sources.Reader` yields the parsed reports in a path or a stream, and touches no history.
`history.importing.store_results` stores a report's batches.
"""
