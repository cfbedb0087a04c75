-- The last seq that was taken before the hold ended. With it ends the cooldown of its fire.
ALTER TABLE holds ADD COLUMN ended_seq BIGINT;

-- False for the rulesets of format 1, under which an enforced rule kept the cooldowns of any other rule.
ALTER TABLE rulesets ADD COLUMN holds_carry_cooldowns BOOLEAN DEFAULT false;

-- `active_seq` is that of the latest ruleset under which the version was active, and `source` where it came from then.
ALTER TABLE rule_versions ADD COLUMN active_seq BIGINT;
ALTER TABLE rule_versions ADD COLUMN source VARCHAR DEFAULT '';
-- The latest live event at which the version gave an error.
ALTER TABLE rule_versions ADD COLUMN error_us BIGINT;
ALTER TABLE rule_versions ADD COLUMN error_event VARCHAR;

UPDATE rule_versions SET active_seq = (
    SELECT max(seq) FROM (SELECT seq, unnest(rules) AS used FROM rulesets)
    WHERE (used.rule, used.hash, used.mode) = (rule_versions.rule, rule_versions.hash, 'active')
);
