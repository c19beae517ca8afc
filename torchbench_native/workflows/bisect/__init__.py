"""`bisect`: which commit slowed the model?"""
