-- Which calls were slowest for the user ada?
SELECT incidents.host,
       calls.function,
       CAST(round(calls.self_ns / 1e6) AS BIGINT) AS self_ms,
       incidents.file
FROM incidents
JOIN calls ON calls.incident_id = incidents.incident_id
WHERE incidents.notes['user'] = 'ada' AND calls.in_incident
ORDER BY calls.self_ns DESC
LIMIT 5
