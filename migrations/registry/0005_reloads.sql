-- One row. A replica that still tries what it read before the latest reload must read the directory again.
CREATE TABLE reloads (count bigint NOT NULL);
INSERT INTO reloads VALUES (0);
