SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.perennial_cursors (
    app text NOT NULL,
    line text NOT NULL,
    "position" text NOT NULL,
    trail text NOT NULL,
    horizon double precision NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.perennial_keys (
    app text NOT NULL,
    job text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    owner text NOT NULL,
    beat bigint NOT NULL,
    failed double precision NOT NULL,
    changed double precision NOT NULL
);
CREATE TABLE public.perennial_letters (
    app text NOT NULL,
    id text NOT NULL,
    letter text NOT NULL,
    body bytea NOT NULL,
    taken double precision NOT NULL
);
CREATE TABLE public.perennial_retries (
    app text NOT NULL,
    line text NOT NULL,
    key text NOT NULL,
    body bytea NOT NULL,
    attempt integer NOT NULL,
    alone integer NOT NULL,
    sent bigint NOT NULL,
    due double precision NOT NULL
);
CREATE TABLE public.perennial_store (
    version integer NOT NULL,
    id text NOT NULL
);
INSERT INTO public.perennial_cursors VALUES ('stored', 'users', '3', '3', 1738227123.5542655, 2);
INSERT INTO public.perennial_keys VALUES ('stored', 'welcome', '"1"', 'done', '3b1281dda149df51', 60911603469534565, 0, 1738230725.0216086);
INSERT INTO public.perennial_keys VALUES ('stored', 'welcome', '"2"', 'free', '3b1281dda149df51', 27193682973535225, 0, 1738230725.0258057);
INSERT INTO public.perennial_keys VALUES ('stored', 'welcome', '"3"', 'free', '3b1281dda149df51', 29677151395726491, 1738230725.056813, 1738230725.056813);
INSERT INTO public.perennial_keys VALUES ('stored', 'welcome', '"50"', 'running', 'eeba8e37572281b2', 5671666278466450, 0, 1738230723.5194445);
INSERT INTO public.perennial_keys VALUES ('stored', 'users', '', 'running', '3b1281dda149df51', 59004602122083117, 0, 1738230723.507808);
INSERT INTO public.perennial_letters VALUES ('stored', 'ca5087038930dee1', '{"id":"ca5087038930dee1","job":"welcome","kind":"task","message_id":"fa6dfba469dcae24","error":"Reject: no address","traceback":"Traceback (most recent call last):\n  File \"/tmp/old-host/jobs.py\", line 15, in welcome\n    raise Reject(\"no address\")\nactors.declare.context.Reject: no address","attempts":1,"sent":"2020-01-01T00:00:00Z","died":"2025-01-30T09:52:05.056813Z","host":"old-host","body":""}', '\x7b2275736572223a337d', 0);
INSERT INTO public.perennial_retries VALUES ('stored', 'users', '"2"', '\x7b2275736572223a327d', 2, 0, 1577836800, 1738234608.5581133);
INSERT INTO public.perennial_store VALUES (1, '3274e675b890e380c6068b0e496110c0');
ALTER TABLE ONLY public.perennial_cursors
    ADD CONSTRAINT perennial_cursors_pkey PRIMARY KEY (app, line);
ALTER TABLE ONLY public.perennial_keys
    ADD CONSTRAINT perennial_keys_pkey PRIMARY KEY (key, job, app);
ALTER TABLE ONLY public.perennial_letters
    ADD CONSTRAINT perennial_letters_pkey PRIMARY KEY (app, id);
ALTER TABLE ONLY public.perennial_retries
    ADD CONSTRAINT perennial_retries_pkey PRIMARY KEY (key, line, app);
CREATE INDEX perennial_keys_by_age ON public.perennial_keys USING btree (app, job, changed) WHERE (state <> 'running'::text);
CREATE INDEX perennial_retries_by_due ON public.perennial_retries USING btree (app, line, due) WHERE (due >= (0)::double precision);
