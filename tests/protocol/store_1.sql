-- A store as version 1 wrote it. Never change this file: later releases must open it.
BEGIN TRANSACTION;
CREATE TABLE perennial_cursors (
    app text, line text, position text not null, trail text not null, horizon double precision not null,
    revision bigint not null, primary key (app, line));
INSERT INTO "perennial_cursors" VALUES('shop','users','9','4',1800000000.0,1);
CREATE TABLE perennial_keys (
    app text, job text, key text, state text not null, owner text not null, beat bigint not null,
    failed double precision not null, changed double precision not null, primary key (key, job, app));
INSERT INTO "perennial_keys" VALUES('shop','welcome','"7"','done','ab',12814770324358673,0.0,1800000000.0);
INSERT INTO "perennial_keys" VALUES('shop','welcome','["1","a"]','free','',0,1800000000.0,1800000000.0);
CREATE TABLE perennial_letters (
    app text, id text, letter text not null, body blob not null, taken double precision not null,
    primary key (app, id));
INSERT INTO "perennial_letters" VALUES('shop','0a','{"id":"0a","job":"welcome","kind":"task","message_id":"m","error":"no","traceback":"","attempts":5,"sent":"2027-01-15T08:00:00Z","died":"2027-01-15T08:00:00Z","host":"h","body":""}',X'7B7D',0.0);
CREATE TABLE perennial_retries (
    app text, line text, key text, body blob not null, attempt integer not null, alone integer not null,
    sent bigint not null, due double precision not null, primary key (key, line, app));
INSERT INTO "perennial_retries" VALUES('shop','users','"8"',X'7B2275736572223A387D',2,0,1800000000,1800000000.0);
CREATE TABLE perennial_store (version integer not null, id text not null);
INSERT INTO "perennial_store" VALUES(1,'1e61ac9f69e69c399f6c488856f35771');
CREATE INDEX perennial_keys_by_age on perennial_keys (app, job, changed) where state <> 'running';
CREATE INDEX perennial_retries_by_due on perennial_retries (app, line, due) where due >= 0;
COMMIT;
