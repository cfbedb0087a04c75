-- The JSON of the `Scope` that the version ran under, or '' if it saw every repo.
ALTER TABLE rule_versions ADD COLUMN scope VARCHAR DEFAULT '';
