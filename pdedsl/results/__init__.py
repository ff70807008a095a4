"""What users read: values, formulas, forecasts and scores."""
