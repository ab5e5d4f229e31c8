from .models import catalogue_with as catalogue_with
