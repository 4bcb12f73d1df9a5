from django.db import models


class Order(models.Model):
    paid = models.IntegerField()
    views = models.IntegerField(default=0)


class Refund(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="refunds")
    amount = models.IntegerField()


class Customer(models.Model):
    name = models.TextField()
    email = models.TextField(unique=True, null=True)
