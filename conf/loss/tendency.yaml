fit: tendency
