"""How far each link can be trusted. A link's doubt is the chance that it is wrong."""
