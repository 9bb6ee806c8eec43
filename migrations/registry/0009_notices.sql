-- Tells every registry which of its copies a commit outdates. The payload is a kind and an id.
CREATE FUNCTION notify_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('capmesh_changes', TG_ARGV[0] || ' ' || OLD.id);
    RETURN NULL;
END
$$;

-- Whatever a tenant sees changes together with its revision.
CREATE TRIGGER changed AFTER UPDATE OR DELETE ON tenants FOR EACH ROW EXECUTE FUNCTION notify_change('tenant');
CREATE TRIGGER changed AFTER UPDATE OR DELETE ON sessions FOR EACH ROW
    WHEN (NOT OLD.closed AND OLD.expires_at > now() - interval '1 minute') EXECUTE FUNCTION notify_change('session');
CREATE TRIGGER changed AFTER UPDATE OR DELETE ON keys FOR EACH ROW EXECUTE FUNCTION notify_change('key');
