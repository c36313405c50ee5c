// Imported first, since a formatter keeps the zone in which it was made. This one changes its clocks.
process.env["TZ"] = "America/New_York";
