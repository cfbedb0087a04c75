-- Which of the calls with one id this is; '' where no transcript has said.
ALTER TABLE observations ADD COLUMN instance VARCHAR DEFAULT '';
-- When the file that it was read from was made; 0 where that is not known.
ALTER TABLE observations ADD COLUMN file_born_us BIGINT DEFAULT 0;
-- The path of the folder that `project` names; '' where that is not known.
ALTER TABLE observations ADD COLUMN folder VARCHAR DEFAULT '';
